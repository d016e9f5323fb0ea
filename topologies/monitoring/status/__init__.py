"""What the broker shows of its apps. It needs no worker, and writes nothing."""
