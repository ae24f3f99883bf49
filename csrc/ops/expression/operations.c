#include "ops/expression/operations.h"

#include "ops/core/promotion.h"

#define ROW(id, name, arity, rule, summary) {#name, "op_" #name, arity, CM_RULE_##rule},
const cm_op_info cm_ops[CM_OP_COUNT] = {CM_OPERATIONS(ROW)};

bool cm_op_is_heavy(cm_op op) {
    cm_dtype_rule rule = cm_ops[op].rule;
    return rule == CM_RULE_FLOAT || rule == CM_RULE_QUOTIENT ||
           (rule == CM_RULE_INTEGER && op != CM_OP_SQUARE);
}

cm_status cm_op_working_dtype(const cm_device *device, cm_op op, cm_dtype promoted,
                              cm_dtype *out_dtype) {
    cm_dtype_rule rule = cm_ops[op].rule;
    if (rule == CM_RULE_NUMBER && promoted == CM_BOOL)
        return cm_fail(CM_BAD_TYPE, "%s is not defined for bool", cm_ops[op].name);
    if ((rule == CM_RULE_BITS || rule == CM_RULE_SHIFT) && cm_is_float(promoted))
        return cm_fail(CM_BAD_TYPE, "%s is not defined for %s", cm_ops[op].name,
                       cm_dtypes[promoted].name);
    *out_dtype = rule == CM_RULE_LOGICAL ? CM_BOOL : promoted;
    if (cm_is_float(promoted)) return CM_OK;
    if ((rule == CM_RULE_INTEGER || rule == CM_RULE_SHIFT) && promoted == CM_BOOL)
        *out_dtype = CM_INT8;
    if (rule == CM_RULE_FLOAT) *out_dtype = cm_promote(device, promoted, CM_FLOAT16);
    if (rule == CM_RULE_QUOTIENT) *out_dtype = cm_default_float(device);
    return CM_OK;
}
