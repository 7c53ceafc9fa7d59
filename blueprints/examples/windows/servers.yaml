Description: Two servers in the default VPC. There is no DependsOn between them.
Parameters:
  ImageId: {Type: "AWS::EC2::Image::Id"}
Resources:
  Backend:
    Type: AWS::EC2::Instance
    Properties: {ImageId: !Ref ImageId, InstanceType: t3.medium}
  Frontend:
    Type: AWS::EC2::Instance
    Properties: {ImageId: !Ref ImageId, InstanceType: t3.medium}
Outputs:
  Address:
    Value: !GetAtt Frontend.PrivateIp
