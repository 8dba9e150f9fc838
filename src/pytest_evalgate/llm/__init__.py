"""The app's model calls: recognise, limit, retry, meter and replay them.

A call comes in through `transports/`, is recognised by one of `providers/`, and goes to `interceptor.py`. The app needs
no change for any of this.
"""
