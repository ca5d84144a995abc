"""The tables of a report. A function gives None where the results hold nothing for it."""
