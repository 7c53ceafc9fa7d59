# One release through six environments, in three accounts and four regions.
version: 1
name: greeter
on_failure: rollback
inputs:
  version: {default: "1.0", pattern: '[\w.-]+'}
  bake: {default: PT1H, choices: [PT1H, PT3S], description: PT3S is for the sandbox}
defaults:
  capabilities: [CAPABILITY_IAM]
environments:
  staging: {region: us-east-1, role_arn: "arn:aws:iam::111111111111:role/deploy"}
  us-west: {region: us-west-2, role_arn: "arn:aws:iam::222222222222:role/deploy"}
  us-east: {region: us-east-1, role_arn: "arn:aws:iam::222222222222:role/deploy"}
  eu: {region: eu-west-1, role_arn: "arn:aws:iam::333333333333:role/deploy"}
  asia: {region: ap-northeast-1, role_arn: "arn:aws:iam::333333333333:role/deploy"}
  partners: {region: eu-west-1, role_arn: "arn:aws:iam::222222222222:role/deploy"}
steps:
  service:
    template: service.yaml
    parameters:
      Version: ${{ inputs.version }}

waves:
  - environments: [staging]
  - environments: [us-west]
    before: &careful
      - window: {days: [mon, tue, wed, thu], from: "09:00", to: "16:00", timezone: Europe/Dublin}
      - alarms: Errors
    ready: &baked
      - bake: {duration: "${{ inputs.bake }}", alarms: [Errors]}
  - environments: [us-east, eu]
    before: *careful
    ready: *baked
  - environments: [asia, partners]
    before: *careful
    ready: *baked
