#include "huge_pages.h"

#include "inferpool_private.h"

#define SMALLEST_ADVISED_BYTES ((size_t)4 << 20)

/* Called as C, since an array may be made while an exception is pending. */
static PyCFunction read_setting;
static bool advises_zeroed;

void huge_pages_follow(PyObject *get_setting, bool covers_zeroed) {
    read_setting = PyCFunction_Check(get_setting) ? PyCFunction_GetFunction(get_setting) : NULL;
    advises_zeroed = covers_zeroed;
}

unsigned huge_pages_option(size_t size, bool zeroed) {
    if (size < SMALLEST_ADVISED_BYTES || !read_setting || (zeroed && !advises_zeroed)) {
        return 0;
    }
    PyObject *setting = read_setting(NULL, NULL);
    bool is_on = setting == Py_True;
    Py_DecRef(setting);
    return is_on ? INFERPOOL_PRIVATE_HUGE : 0;
}
