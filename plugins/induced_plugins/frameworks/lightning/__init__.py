"""What a `LightningModule` would be fitted with."""
