"""While a program runs, keep what is needed to replay its calls afterwards. None of the user's code runs twice."""
