runtime: python
description: No SSH open to the world, and a cap on the size of machines
