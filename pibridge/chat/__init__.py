"""The front end for group chats, over OneBot 11. pibridge listens, and the bot dials in.

`onebot` holds the connection. `commands` takes each command, and calls the supervisor. `outbox`
waits for the tasks, and delivers what there is to say. What must outlast a restart is in `records`.
"""
