"""CloudFormation templates, read as CloudFormation reads them."""
