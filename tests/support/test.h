// What every case file needs, beside its operations' backend*.h.
#pragma once

#include <gtest/gtest.h>

#include "support/array.h"
#include "support/backend.h"
#include "support/checks.h"
#include "support/random.h"
