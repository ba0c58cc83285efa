"""Helpers that know nothing of datasets: checking arguments, wording values, progress, and facts about the machine."""
