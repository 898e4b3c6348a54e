tools:
  lookup_order: {server: orders}
  update_order: {server: orders}
cases:
  - name: support looks an order up
    tool: lookup_order
    args: {order_id: A-1042}
    groups: [support]
    expect: allow
  - name: support cannot change one
    tool: update_order
    args: {order_id: A-1042, status: cancelled}
    groups: [support]
    expect: deny
    rule: other-group
