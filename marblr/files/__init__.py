"""Tables as people save them, and the streams that they hold."""
