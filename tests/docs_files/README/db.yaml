Resources:
  Server:
    Type: AWS::EC2::Instance
    Properties: {ImageId: ami-0123456789abcdef0}
Outputs:
  Address: {Value: !GetAtt Server.PrivateIp}
