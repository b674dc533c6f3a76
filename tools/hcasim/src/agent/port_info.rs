// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layout of the PortInfo attribute.

use crate::bits::Field;

pub const M_KEY: Field = Field::bytes(0, 8);
pub const GID_PREFIX: Field = Field::bytes(8, 8);
pub const LID: Field = Field::bytes(16, 2);
pub const SM_LID: Field = Field::bytes(18, 2);
pub const CAPABILITY_MASK: Field = Field::bytes(20, 4);
pub const M_KEY_LEASE: Field = Field::bytes(26, 2);
pub const LOCAL_PORT: Field = Field::bytes(28, 1);
pub const WIDTH_ENABLED: Field = Field::bytes(29, 1);
pub const WIDTH_SUPPORTED: Field = Field::bytes(30, 1);
pub const WIDTH_ACTIVE: Field = Field::bytes(31, 1);
pub const SPEED_SUPPORTED: Field = Field::bits(256, 4);
pub const STATE: Field = Field::bits(260, 4);
pub const PHYSICAL_STATE: Field = Field::bits(264, 4);
pub const LINK_DOWN_DEFAULT: Field = Field::bits(268, 4);
pub const M_KEY_PROTECTION: Field = Field::bits(272, 2);
pub const LMC: Field = Field::bits(277, 3);
pub const SPEED_ACTIVE: Field = Field::bits(280, 4);
pub const SPEED_ENABLED: Field = Field::bits(284, 4);
pub const NEIGHBOR_MTU: Field = Field::bits(288, 4);
pub const SM_SL: Field = Field::bits(292, 4);
pub const VL_CAP: Field = Field::bits(296, 4);
pub const VL_HIGH_LIMIT: Field = Field::bytes(38, 1);
pub const VL_ARBITRATION_HIGH_CAP: Field = Field::bytes(39, 1);
pub const VL_ARBITRATION_LOW_CAP: Field = Field::bytes(40, 1);
pub const MTU_CAP: Field = Field::bits(332, 4);
pub const STALL_COUNT_AND_LIFETIME: Field = Field::bytes(42, 1);
pub const OPERATIONAL_VLS: Field = Field::bits(344, 4);
pub const ENFORCE_INBOUND: Field = Field::bits(348, 1);
pub const ENFORCE_OUTBOUND: Field = Field::bits(349, 1);
pub const M_KEY_VIOLATIONS: Field = Field::bytes(44, 2);
pub const P_KEY_VIOLATIONS: Field = Field::bytes(46, 2);
pub const Q_KEY_VIOLATIONS: Field = Field::bytes(48, 2);
pub const GUID_CAP: Field = Field::bytes(50, 1);
pub const CLIENT_REREGISTER: Field = Field::bits(408, 1);
pub const SUBNET_TIMEOUT: Field = Field::bits(411, 5);
pub const RESPONSE_TIME: Field = Field::bits(419, 5);
pub const ERROR_THRESHOLDS: Field = Field::bytes(53, 1);
pub const EXTENDED_SPEED_ACTIVE: Field = Field::bits(496, 4);
pub const EXTENDED_SPEED_SUPPORTED: Field = Field::bits(500, 4);
pub const EXTENDED_SPEED_ENABLED: Field = Field::bits(507, 5);

/// What a Set changes on every port.
pub(super) const LINK_SETTINGS: &[Field] =
    &[VL_HIGH_LIMIT, STALL_COUNT_AND_LIFETIME, ERROR_THRESHOLDS];
/// What a Set changes on a switch's external port.
pub(super) const EXTERNAL_SETTINGS: &[Field] = &[ENFORCE_INBOUND, ENFORCE_OUTBOUND];
/// What a Set changes on a port that has a LID.
pub(super) const END_SETTINGS: &[Field] = &[
    M_KEY,
    GID_PREFIX,
    LID,
    SM_LID,
    M_KEY_LEASE,
    M_KEY_PROTECTION,
    LMC,
    SM_SL,
    M_KEY_VIOLATIONS,
    P_KEY_VIOLATIONS,
    Q_KEY_VIOLATIONS,
    SUBNET_TIMEOUT,
];
