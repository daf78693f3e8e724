"""One file for each command. Each is the public function of the same name."""
