"""The summary: tables derived from the records, so that no page has to scan the log.

    summary_counts     calls and approvals, counted by hour, by day and in all
    summary_bitmaps    for each tool, status, principal and so on, the calls that have it
    summary_sessions   each session's last record

They cover the log's first records, up to a watermark. `changes` computes what further records add.
`tables` stores that in batches and checks it for `audit verify`. `reader` adds the rest in memory.

The tables hold labels and numbers from records and nothing from payloads, so erasure leaves them
alone. They are not signed, and no decision on a call may read them.
"""
