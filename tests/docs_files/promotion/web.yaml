Parameters:
  ImageId: {Type: String}
Resources:
  Server: {Type: AWS::EC2::Instance, Properties: {ImageId: !Ref ImageId}}
  Errors: {Type: AWS::CloudWatch::Alarm}
