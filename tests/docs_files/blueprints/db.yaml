Parameters:
  Password: {Type: String, NoEcho: true}
Resources:
  Database:
    Type: AWS::RDS::DBInstance
    Properties:
      MasterUserPassword: !Ref Password
Outputs:
  Address:
    Value: !GetAtt Database.Endpoint.Address
