"""Asking a person about a call.

`rules` says which approval a call needs, and `answers` who may answer one. `waiting` holds the call
meanwhile, and reaches the person. Approvals are kept in the log and nowhere else, so none can be
given without a record.
"""
