"""The databases that can hold a log, behind one interface."""
