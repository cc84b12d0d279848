/** The kinds that several parts read or write. Spread one into a reference, a collection or an object. */
import { API_VERSION } from '../api/names.ts';

export const NAMESPACES = { apiVersion: 'v1', kind: 'Namespace' };
export const SECRETS = { apiVersion: 'v1', kind: 'Secret' };
export const PXES = { apiVersion: API_VERSION, kind: 'PXE' };
export const PXE_MACHINES = { apiVersion: API_VERSION, kind: 'PXEMachine' };
