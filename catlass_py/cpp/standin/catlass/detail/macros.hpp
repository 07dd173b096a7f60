// A checkout spells these with attributes that only the vendor's compiler knows.
#pragma once

#define CATLASS_DEVICE inline
#define CATLASS_HOST_DEVICE
