"""The second gate: what can a call reach once it runs?"""
