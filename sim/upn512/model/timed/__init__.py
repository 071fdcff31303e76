"""The golden model with time: whole frames move through links, queues and crossbars as events."""
