/** A machine's power control: the `power` of its entry. */
import * as z from 'zod';
import { dnsName } from './values.ts';

const HOST = '([\\w.-]+|\\[[0-9a-fA-F:]+\\])(:[0-9]{1,5})?';
const IPMI_OPTION = '(cipher=[0-9]{1,2}|boot=bios|privilege=operator)';
const COMMAND_NAME = '[\\w.-]{1,63}';

/** No form has room for a user or a password, because a PXE is copied to the hub. */
const FORMS = [
  `redfish(\\+http)?://${HOST}(/[^\\s?#]*)?`,
  `ipmi://${HOST}/?(\\?${IPMI_OPTION}(&${IPMI_OPTION}){0,2})?`,
  'wol://',
  // An argument that began with "-" would be an option of the program.
  `command://${COMMAND_NAME}/[^-\\s]\\S*`,
];

export const commandName = z
  .string()
  .regex(new RegExp(`^${COMMAND_NAME}$`), 'use letters, digits, ".", "_" and "-"');

export const schemeOf = (address: string): string => address.slice(0, address.indexOf(':'));

export const powerSpec = z
  .strictObject({
    address: z
      .string()
      .max(512)
      .regex(
        new RegExp(`^(${FORMS.join('|')})$`),
        'expected redfish://HOST/PATH, redfish+http://HOST/PATH, ipmi://HOST, wol:// or command://NAME/ARGUMENT, with no user or password',
      )
      .describe('redfish://, redfish+http://, ipmi://, wol:// or command://NAME/ARGUMENT.'),
    secret: dnsName.optional().describe("A Secret with the BMC's username and password."),
    fingerprint: z
      .string()
      .regex(/^sha256:([0-9a-fA-F]{2}:?){32}$/, 'expected sha256: and 64 hex digits')
      .optional()
      .describe("Trusts the BMC's certificate by its SHA-256, in place of the system's CAs."),
    insecure: z.boolean().optional().describe('True: trusts any certificate.'),
  })
  .superRefine(({ address, secret, fingerprint, insecure }, context) => {
    const refuse = (field: string, message: string): void =>
      context.addIssue({ code: 'custom', path: [field], message });
    const scheme = schemeOf(address);
    const isBmc = scheme === 'ipmi' || scheme.startsWith('redfish');
    if (isBmc && !URL.canParse(address)) refuse('address', 'has an invalid host or port');
    if (isBmc && !secret) refuse('secret', 'is required: name a Secret with a username and a password');
    if (!isBmc && secret) refuse('secret', 'is only for Redfish and IPMI');
    if (scheme !== 'redfish' && (fingerprint || insecure))
      refuse(fingerprint ? 'fingerprint' : 'insecure', 'is only for redfish://');
    if (fingerprint && insecure) refuse('insecure', 'give either a fingerprint or insecure');
  });

export type PowerSpec = z.output<typeof powerSpec>;

export const POWER_ACTIONS = ['status', 'on', 'off', 'cycle'] as const;
export type PowerAction = (typeof POWER_ACTIONS)[number];

/** `unknown`: the driver cannot tell, as Wake-on-LAN cannot. */
export type PowerState = 'on' | 'off' | 'unknown';
