version: 1
mask:
  results: [card, email, phone]
  log: [card, email, phone]
handlers:
  redact:
    when: after
    replaces: true
    command: ./redact.py
    profile: read-only
