- id: autograd-lint
  name: autograd-lint
  description: Check custom PyTorch autograd code.
  entry: autograd-lint --force-exclude
  language: python
  types_or: [python, jupyter]
  # One process starts up once, and reads each imported file once.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
