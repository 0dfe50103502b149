#pragma once

// The library hides its symbols by default, because it is loaded into other people's processes.
#define WEFT_API __attribute__((visibility("default")))
