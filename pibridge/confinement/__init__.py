"""What a worker's tools can reach. `tools` is the way in.

Pi needs its logins and the real network, and its tools must have neither. So there are two
sandboxes, side by side:

    Pi's          the machine as it is, with the task's tree in place of the checkout
    the tools'    the task's view, with a network and temporary folders of its own, and no secrets

pi/confine.js sends each tool's programs and files from the first into the second, through `relay`.
Neither is made inside the other, since Ubuntu's profile for bubblewrap forbids that. So the second
can also be made while Pi loads.
"""
