- id: phasegate-check
  name: phasegate check
  description: Find deployment hazards in CloudFormation templates and phasegate blueprints.
  entry: phasegate check --skip-others
  language: python
  files: (?i)\.(ya?ml|json|template|cfn|cform)$
  # One call for all files, so that a blueprint can speak for its templates.
  require_serial: true
  # Warnings do not fail the hook, and pre-commit hides what a passing hook prints.
  verbose: true
