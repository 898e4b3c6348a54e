tools:
  refund_order:
    server: orders
    inputSchema:
      type: object
      properties: {order_id: {type: string}, amount: {type: number, exclusiveMinimum: 0}}
      required: [order_id, amount]
defaults: {tool: refund_order}
cases:
  - {args: {order_id: A-1042, amount: 50}, expect: allow, rule: small-refund}
  - {args: {order_id: A-1042, amount: 50.01}, expect: ask, rule: large-refund}
  - {args: {order_id: A-1042, amount: 501}, expect: deny, rule: refund-limit}
  - {args: {order_id: A-1042, amount: "501"}, expect: invalid_input}
