"""The first gate: may this call run?"""
