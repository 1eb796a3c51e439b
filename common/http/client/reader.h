#pragma once

#include "common/http/reader.h"
