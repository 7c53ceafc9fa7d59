Parameters:
  ImageId: {Type: "AWS::EC2::Image::Id"}
Resources:
  Worker:
    Type: AWS::EC2::Instance
    Properties: {ImageId: !Ref ImageId, InstanceType: t3.micro}
