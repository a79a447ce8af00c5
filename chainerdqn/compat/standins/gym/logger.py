import logging

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50

_logger = logging.getLogger("gym")
debug, info, warn, error = _logger.debug, _logger.info, _logger.warning, _logger.error
set_level = setLevel = _logger.setLevel
