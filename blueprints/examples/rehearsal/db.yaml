Description: One database server.
Parameters:
  ImageId: {Type: String}
  Subnet: {Type: String}
  SecurityGroup: {Type: String}
Resources:
  Database:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !Ref ImageId
      InstanceType: t3.micro
      SubnetId: !Ref Subnet
      SecurityGroupIds: [!Ref SecurityGroup]
Outputs:
  Address: {Value: !GetAtt Database.PrivateIp}
