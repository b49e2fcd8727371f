"""Orders, products and the catalogue, in the forms that training and serving share."""
