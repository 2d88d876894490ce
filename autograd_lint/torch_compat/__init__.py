"""Every private part of torch that this package uses, and every difference between its versions."""
