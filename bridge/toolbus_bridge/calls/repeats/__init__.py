"""Promise 6: a call whose outcome has not reached its caller is not run again by an equal call."""
