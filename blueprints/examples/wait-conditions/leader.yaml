Description: A server that signals a wait condition's handle, with data.
Parameters:
  ImageId: {Type: "AWS::EC2::Image::Id"}
Resources:
  Handle:
    Type: AWS::CloudFormation::WaitConditionHandle
  Leader:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !Ref ImageId
      InstanceType: t3.micro
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          dnf install -y nginx && systemctl enable --now nginx
          /opt/aws/bin/cfn-signal -e $? -i leader -d port=80 '${Handle}'
  Ready:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: Leader
    Metadata:
      # It waits only when the stack is created. `phasegate plan` says so when that matters.
      phasegate: {ignore: [stale-wait-condition]}
    Properties:
      Handle: !Ref Handle
      Timeout: "900"
