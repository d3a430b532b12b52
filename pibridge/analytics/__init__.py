"""Which models are worth their price: `pibridge trial` and `pibridge stats`, with their wording."""
