- name: a minute before closing
  command: terraform apply
  time: 2026-03-02T16:59:00+01:00
  expect: ask
- name: at closing time
  command: terraform apply
  time: 2026-03-02T17:00:00+01:00
  expect: deny
  rule: after-hours
