"""What several rules use: routes, wording, and the common remedies."""
