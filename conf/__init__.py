"""The YAML side of the settings. Their types and defaults are dataclasses beside the code that reads them."""
