"""Events and their outcomes, in the forms that training and serving share."""
