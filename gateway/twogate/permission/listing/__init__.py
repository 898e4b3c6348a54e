"""Finds the tools that a policy denies a principal, whatever a call to them might hold.

An engine answers for one input. `evaluation.py` answers for all the inputs that share a tool and a
principal: it reads the rules with the rest unknown, and says what is sure and what only may be. It
decides no call, and whatever it cannot follow is unknown, which leaves a tool listed.
"""
