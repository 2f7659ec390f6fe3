"""English digit words, indexed by digit. The corpus uses them as directory names."""

DIGIT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
