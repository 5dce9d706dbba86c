"""Tables of estimated effects, in the layouts that users, genetics programs and experiments have."""
