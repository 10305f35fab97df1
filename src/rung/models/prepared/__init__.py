"""What every model needs around it: many categories pooled, and unseen levels given a share."""
