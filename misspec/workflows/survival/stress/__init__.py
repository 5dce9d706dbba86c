"""`misspec stress`: rival truths, trials drawn from them, and the analysis repeated on each."""
