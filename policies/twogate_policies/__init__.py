"""The Rego packs that ship with Twogate, one folder each."""
