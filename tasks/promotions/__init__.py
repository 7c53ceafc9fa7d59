"""The work behind `flows/promotion/`: one release on its way through the waves."""
