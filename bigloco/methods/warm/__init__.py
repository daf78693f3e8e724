"""Methods that score the users whom they were fitted on."""
